"""An example extension of specguard: it guards cpprb's replay buffers, and adds one rule."""
