"""The messages, their two public ends (`Sender` and `Subscriber`), and keys."""
