"""llama.cpp's dialect, for its clients of February 2024 and of today."""
