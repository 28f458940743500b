import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.net.URLDecoder;
import java.security.MessageDigest;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** A broker's check of Amazon MSK's and Google's tokens. Whoever is X has the secret hunter2-X. */
public class ManagedValidator implements AuthenticateCallbackHandler {
    private static final String SECRET = "hunter2-";
    private static final String REGION = "eu-west-1";

    record Token(String value, String principalName, long lifetimeMs) implements OAuthBearerToken {
        public Set<String> scope() { return Set.of(); }
        public Long startTimeMs() { return null; }
    }

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {}

    public void close() {}

    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                String value = validation.tokenValue();
                Token token = value.contains(".") ? google(value) : amazon(value);
                require(token.lifetimeMs() > System.currentTimeMillis());
                validation.token(token);
            } catch (Exception refused) {
                refused.printStackTrace();
                validation.error("invalid_token", null, null);
            }
        }
    }

    /** A URL presigned with Signature Version 4. */
    private static Token amazon(String value) throws Exception {
        URI url = new URI(decode(value));
        require(url.getHost().equals("kafka." + REGION + ".amazonaws.com"));
        Map<String, String> query = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            query.put(pair.split("=")[0], pair.split("=")[1]);
        }
        String signature = query.remove("X-Amz-Signature");
        require(query.remove("User-Agent") != null);
        require(query.get("Action").equals("kafka-cluster%3AConnect"));
        String date = query.get("X-Amz-Date");
        String keyId = URLDecoder.decode(query.get("X-Amz-Credential"), UTF_8).split("/")[0];
        String scope = date.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";

        String sorted = String.join("&", query.entrySet().stream().map(Object::toString).toList());
        String request = String.join("\n", "GET", "/", sorted, "host:" + url.getHost(), "", "host", sha256(""));
        byte[] key = ("AWS4" + SECRET + keyId).getBytes(UTF_8);
        for (String part : scope.split("/")) {
            key = hmac(key, part);
        }
        byte[] expected = hmac(key, String.join("\n", "AWS4-HMAC-SHA256", date, scope, sha256(request)));
        require(HexFormat.of().formatHex(expected).equals(signature));

        var signedAt = OffsetDateTime.parse(date, DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX"));
        long expiry = signedAt.toEpochSecond() + Long.parseLong(query.get("X-Amz-Expires"));
        return new Token(value, keyId, expiry * 1000);
    }

    /** A JWT's header and claims, and then an access token. */
    private static Token google(String value) throws Exception {
        String[] parts = value.split("\\.");
        require(parts.length == 3 && !value.contains("="));
        JsonNode header = new ObjectMapper().readTree(decode(parts[0]));
        JsonNode claims = new ObjectMapper().readTree(decode(parts[1]));
        require(header.get("alg").asText().equals("GOOG_OAUTH2_TOKEN"));
        require(claims.get("iat").asLong() * 1000 <= System.currentTimeMillis());
        String subject = claims.get("sub").asText();
        require(decode(parts[2]).equals(SECRET + subject));
        return new Token(value, subject, claims.get("exp").asLong() * 1000);
    }

    private static String decode(String text) {
        return new String(Base64.getUrlDecoder().decode(text), UTF_8);
    }

    private static String sha256(String text) throws Exception {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws Exception {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    private static void require(boolean holds) {
        if (!holds) {
            throw new IllegalArgumentException();
        }
    }
}
