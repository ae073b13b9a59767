"""40 · Will it fit? Weights, KV cache and context"""
