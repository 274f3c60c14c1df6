"""Session affinity: which instance each live session is on. Every router and the governor hold a copy."""
