"""What the computer offers: threads, memory and SIMD."""
