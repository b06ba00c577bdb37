"""What Palate keeps on disk."""
