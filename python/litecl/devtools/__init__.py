"""Holds the tools behind the commands: accuracy checks, bisection, profiles and the HTML plan."""
