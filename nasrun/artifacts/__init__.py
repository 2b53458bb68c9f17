"""What a trial leaves on disk, and how it is read again."""
