"""``python -m rate_torch``, which is how torchrun starts the command."""

from rate_torch.cli import app

if __name__ == "__main__":
    app(prog_name="rate-torch")
