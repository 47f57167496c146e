from urllib.request import urlopen

from shop.models import Product, slug


def test_slug():
    assert slug("Green Tea") == "green-tea"


def test_the_page_lists_products(live_server):
    Product.objects.create(name="Green Tea")
    assert urlopen(live_server.url).read() == b"Green Tea"
