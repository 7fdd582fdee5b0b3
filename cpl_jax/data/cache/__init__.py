"""Decoded frames and images on storage."""
