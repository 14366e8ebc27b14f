cart:
  port: 8081
  features:
    saved_carts: true
checkout:
  port: 8082
  replicas: 4
  log_level: debug
  features:
    gift_cards: false
    one_click: true
search:
  port: 8083
