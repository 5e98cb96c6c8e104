"""Corpora, tokens, decoding and BLEU: the workloads on text."""
