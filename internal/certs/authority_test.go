package certs_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/certs"
)

func TestRenewedCertificatesSatisfyTheFirstSidecar(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	authority := certs.NewAuthority(func() time.Time { return now }, "fusebox-manager", "192.0.2.1")
	if _, err := authority.GetCertificate(nil); err == nil {
		t.Fatal("got a certificate with no CA")
	}
	pair, err := certs.NewKeyPair(now)
	if err == nil {
		err = authority.Use(pair)
	}
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.CA())
	if authority.Use(certs.KeyPair{Certificate: pair.Certificate, Key: []byte("lost")}) == nil {
		t.Fatal("a CA with no key was taken")
	}

	issued := map[string]bool{}
	for range 365 {
		serving, err := authority.GetCertificate(nil)
		if err != nil {
			t.Fatal(err)
		}
		issued[serving.Leaf.SerialNumber.String()] = true
		for host, skew := range map[string]time.Duration{"fusebox-manager": -time.Hour, "192.0.2.1": time.Hour} {
			if _, err := serving.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now.Add(skew)}); err != nil {
				t.Fatalf("at %v: %v", now, err)
			}
		}
		now = now.AddDate(0, 0, 10)
	}
	if len(issued) != 183 {
		t.Errorf("issued %d certificates in ten years, want one at every other visit", len(issued))
	}
}
