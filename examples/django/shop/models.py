from django.db import models


class Product(models.Model):
    name = models.TextField()


def slug(name: str) -> str:
    return "-".join(name.lower().split())
