"""24 · The softmax, hidden behind the products"""
