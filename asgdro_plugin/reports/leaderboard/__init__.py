"""Submissions to the WILDS leaderboard."""
