"""Answers as tables for people, and as files for other programs."""
