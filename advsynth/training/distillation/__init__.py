"""Training FCOS beside a frozen teacher that sees the clear image, as PCW-UDM is trained."""
