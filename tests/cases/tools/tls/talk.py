"""A GnuTLS client asks a server in Python, which uses SSL_read_ex and SSL_write_ex."""

import ctypes
import socket
import ssl
import threading

gnutls = ctypes.CDLL("libgnutls.so.30")
CLIENT, CERTIFICATES = 2, 1
near, far = socket.socketpair()


def serve():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem")
    context.num_tickets = 0
    with context.wrap_socket(far, server_side=True) as connection:
        connection.recv(100)
        connection.send(b"answer " + b"x" * 93)


server = threading.Thread(target=serve)
server.start()
session, credentials = ctypes.c_void_p(), ctypes.c_void_p()
gnutls.gnutls_init(ctypes.byref(session), CLIENT)
gnutls.gnutls_certificate_allocate_credentials(ctypes.byref(credentials))
gnutls.gnutls_credentials_set(session, CERTIFICATES, credentials)
gnutls.gnutls_set_default_priority(session)
gnutls.gnutls_transport_set_int2(session, near.fileno(), near.fileno())
assert gnutls.gnutls_handshake(session) == 0
question = b"ask\r\n\x1b[2J\x00\xff"
assert gnutls.gnutls_record_send(session, question, ctypes.c_size_t(len(question))) == len(question)
assert gnutls.gnutls_record_recv(session, ctypes.create_string_buffer(200), ctypes.c_size_t(200)) == 100
server.join()
