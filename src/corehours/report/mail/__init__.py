"""Mails that tell users about their largest losses."""
