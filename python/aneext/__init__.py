"""Run neural networks directly on the Apple Neural Engine, or on a fast CPU backend."""
