from urllib.request import urlopen

from django.test import TestCase, TransactionTestCase
from shop.models import Product, slug


def test_slug():
    assert slug("Green Tea") == "green-tea"


class ProductTest(TestCase):
    def test_a_product_is_counted(self):
        Product.objects.create(name="Green Tea")
        assert Product.objects.count() == 1


class ClearanceTest(TransactionTestCase):
    def test_nothing_is_left(self):
        Product.objects.all().delete()
        assert not Product.objects.exists()


def test_the_page_lists_products(live_server):
    Product.objects.create(name="Green Tea")
    assert urlopen(live_server.url).read() == b"Green Tea"
