"""Labelled images: from a directory or an archive, through one reader for each layout, to tasks."""
