"""GGUF files. This imports nothing, so that a cached model loads without the `gguf` package."""
