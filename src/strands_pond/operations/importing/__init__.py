"""Importing other programs' files. What a file means is for its client to say."""
