"""What the binary formats share: ranges of bytes, compressed streams and zip archives."""
