"""This kernel computes RNN and LSTM sequences."""
