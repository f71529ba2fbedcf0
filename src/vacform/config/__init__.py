"""Recipes and training settings as typed structures."""
