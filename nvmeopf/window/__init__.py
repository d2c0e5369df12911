"""What `window: auto` means. See docs/research/window.md."""
