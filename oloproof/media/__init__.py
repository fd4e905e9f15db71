"""Read, measure and hash media files, always against their recorded digest."""
