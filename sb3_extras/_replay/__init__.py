"""Storage, n-step windows and priorities."""
