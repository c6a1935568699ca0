"""Small programs with a known mistake, each beside its correct twin. See docs/reference/gallery.md."""
