allow: >
  a.test:80,443 .b.test
  api-*.c.test:8000-8100
