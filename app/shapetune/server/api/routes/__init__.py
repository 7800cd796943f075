"""The routes of `/v1`. The middleware has checked the token before any of them runs."""
