"""17 · One job for each warp"""
