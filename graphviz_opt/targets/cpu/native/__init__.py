"""What makes a call cheap: the JIT, a pool of native threads, and reused memory."""
