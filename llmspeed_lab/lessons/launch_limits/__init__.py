"""50 · Launch limits: too many resources requested"""
