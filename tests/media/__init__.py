"""Recording and checking images, audio and video."""
