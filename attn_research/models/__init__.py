"""Whole models over tokens."""
