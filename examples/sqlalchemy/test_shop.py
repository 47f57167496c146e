from shop import replace_products


def test_one_product_is_left():
    assert replace_products("Green Tea") == 1
