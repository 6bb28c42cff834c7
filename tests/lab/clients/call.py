"""call.py URL [strict]: sends a GET and a POST with the key in API_KEY, and prints each status."""

import os
import ssl
import sys
import urllib.error
import urllib.request

context = ssl.create_default_context()
if "strict" in sys.argv:  # the default from Python 3.13 on
    context.verify_flags |= ssl.VERIFY_X509_STRICT
for body in None, b"data":
    request = urllib.request.Request(
        sys.argv[1], body, {"Authorization": f"Bearer {os.environ['API_KEY']}"})
    try:
        print(urllib.request.urlopen(request, context=context).status)
    except urllib.error.HTTPError as error:
        print(error.code)
