"""Results as files and as tables of text. Everything here works from stored results alone."""
