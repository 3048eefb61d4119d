"""paramkit's own format: a safetensors file whose metadata holds the rest. docs/file-format.md specifies it."""
