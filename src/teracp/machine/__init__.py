"""What the computer offers: threads, memory, SIMD, and a terminal."""
