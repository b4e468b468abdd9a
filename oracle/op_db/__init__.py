"""Runs PyTorch's operator database through the compiler, and compares with eager."""
