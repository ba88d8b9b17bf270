"""What a program that is no session uses to delegate."""
