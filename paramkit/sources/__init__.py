"""Sources, which hold values, and the engine that moves regions out of them."""
