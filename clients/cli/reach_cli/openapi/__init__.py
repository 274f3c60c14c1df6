"""Turns an OpenAPI document into a `systems` entry."""
