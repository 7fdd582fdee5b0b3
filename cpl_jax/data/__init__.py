"""Readers -> episodes -> manifest and splits -> cache -> examples. It knows no method."""
