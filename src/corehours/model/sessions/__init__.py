"""Pilot sessions: sets of durations and activities, the resources of pilots and tasks, and their batch jobs."""
