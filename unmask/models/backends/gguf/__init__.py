"""GGUF files, run by stock llama.cpp. Its modules need the optional extra `gguf`."""
