"""Says what is and is not protected."""
