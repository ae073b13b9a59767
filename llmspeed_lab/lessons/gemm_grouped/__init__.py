"""32 · All the experts in one launch"""
